# From the repository's root:  docker build --file deploy/Dockerfile --tag belay:0.1.0 .

# Alpine's Rust links statically against musl. `belay sandbox install` copies the binary into agents' images, so it may
# need nothing of theirs.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache ca-certificates linux-headers musl-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --package belay && cp target/release/belay /belay
# A new Docker volume takes the owner of the directory that it is mounted on.
RUN mkdir -p /empty/var/lib/belay /empty/tmp

FROM scratch
# For the bucket and the OpenID Connect issuer.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty/ /
COPY --from=build /belay /usr/local/bin/belay
USER 65532:65532
# Fails the build unless the binary runs alone, as this user.
RUN ["belay", "--version"]
ENTRYPOINT ["belay"]
