// Starts oidc-provider on loopback with a new signing key, and prints its address.
// Usage: node issuer.js [PORT [CONSOLE_URL]]. Anyone can sign in under any name. It ends when its stdin closes.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";

import Provider from "oidc-provider";

const server = createServer().listen(Number(process.argv[2] ?? 0), "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const consoleUrl = process.argv[3];
const client = (id) => ({
  client_id: id,
  // A console is a confidential client. Its secret has characters that must be encoded.
  ...(consoleUrl
    ? { client_secret: "a secret: 100%+", redirect_uris: [`${consoleUrl}/sign-in/callback`] }
    : // Nothing answers here: the tests read the code from the redirect.
      { token_endpoint_auth_method: "none", redirect_uris: [`${issuer}/signed-in`] }),
});

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  clients: [client("belay"), client("another-app")],
  pkce: { required: () => true },
  cookies: { keys: [randomUUID()] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  // The token request may choose the lifetime. A negative one gives a token that has already expired.
  ttl: { IdToken: (context) => Number(context.get("id-token-lifetime") || 3600) },
});
server.on("request", provider.callback());

process.stdin.on("end", () => process.exit()).resume();
process.stdout.write(`the issuer is ${issuer}\n`);
