# Agents in pods, with TLS from a Secret. It needs the Secrets belay-database, belay-bucket and belay-tls. Add
# --set-file sandboxes.ca=ca.crt, unless something else keeps a ConfigMap belay-ca in the sandboxes' namespace.
image:
  repository: registry.example.com/belay
company: acme
database:
  address: postgres.example.com:5432
  adminUser: belay_admin
  passwordsSecret: belay-database
s3:
  bucket: acme-belay
  region: eu-west-1
  credentialsSecret: belay-bucket
tls:
  existingSecret: belay-tls
sandboxes:
  caConfigMap: belay-ca
recovery:
  settings:
    recovery: { save_slots: 16 }
workspace:
  settings:
    workspace: { max_bytes: 21474836480 }
