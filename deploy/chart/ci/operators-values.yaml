# A cluster with cert-manager, trust-manager and the Prometheus Operator, a pooler, a role for the bucket, and closed
# egress.
image:
  repository: registry.example.com/belay
  pullSecrets: [registry]
company: acme
database:
  address: postgres.databases.svc:5432
  pooler: pgbouncer.databases.svc:6432
  caSecret: postgres-ca
  passwordsSecret: belay-database
s3:
  bucket: acme-belay
  prefix: production
  region: eu-west-1
tls:
  certManager:
    issuer: internal
    dnsNames: [belay.example.com]
sandboxes:
  namespace: agents
  podSecurity: restricted
  caConfigMap: internal-ca
  saver:
    tolerations:
      - { key: agents, operator: Exists }
services:
  replicas: 3
  settings:
    telemetry: { otlp_endpoint: "http://collector.monitoring.svc:4317" }
console:
  publicUrl: https://console.example.com
  cleartext: true
  oidc: { issuer: "https://accounts.example.com", clientId: belay, existingSecret: belay-oidc }
  ingress: { enabled: true, className: traefik, tlsSecret: console-tls }
workspace:
  serviceAccountAnnotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/belay
networkPolicy:
  clients:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: platform }
  browsers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: traefik }
  egress:
    - to:
        - namespaceSelector:
            matchExpressions:
              - { key: kubernetes.io/metadata.name, operator: In, values: [databases, monitoring] }
    # The API server, the bucket and the issuer.
    - ports: [{ port: 443 }, { port: 6443 }]
monitoring:
  podMonitor: true
  prometheusRule: true
  labels: { release: prometheus }
