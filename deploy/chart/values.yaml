# ci/ has values that work. doc/deploy.md says what to prepare.

image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion by default. A digest, if set, is what counts.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Savers need them in the sandboxes' namespace too.
  pullSecrets: []

# Required: the first company. Its owner's and platform's tokens go to Secrets. It is made again if it is missing, so
# another name here gives those two Secrets to another company.
company: ""

database:
  # Required: PostgreSQL itself, as HOST:PORT. Migrations and LISTEN need a session.
  address: ""
  # A transaction pooler in front of it, as HOST:PORT, for all other statements.
  pooler: ""
  name: belay
  sslMode: verify-full
  # A Secret whose ca.crt signed the server's certificate, if no public authority did.
  caSecret: ""
  # May create roles, and schemas in that database. Only the migration and fence jobs get its password.
  adminUser: postgres
  # Required: a Secret with four passwords, under the keys admin, authority, recovery and workspace.
  passwordsSecret: ""
  # Whether the migration job gives the three roles their passwords. Turn it off if you make the roles yourself.
  setPasswords: true

# The store. Required unless workspace.enabled is false.
s3:
  bucket: ""
  prefix: ""
  region: ""
  endpoint: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, give workspace.serviceAccountAnnotations a role.
  credentialsSecret: ""

# Set exactly one of existingSecret, certManager.issuer and cleartext.
tls:
  # A Secret with tls.crt, tls.key and ca.crt. The certificate names the four Services, as NAME.NAMESPACE.svc.
  existingSecret: ""
  certManager:
    # The issuer must fill in ca.crt, as CA and Vault issuers do.
    issuer: ""
    kind: ClusterIssuer
    group: cert-manager.io
    # Further names, for callers outside the cluster.
    dnsNames: []
  # Only where something else, such as a mesh, encrypts the traffic.
  cleartext: false

# Agents' pods. Without them, only external providers can make sandboxes.
sandboxes:
  enabled: true
  # Nothing else may run there, since the workspace service can start any pod in it. By default, NAME-sandboxes.
  namespace: ""
  # Uninstalling keeps it, since its claims may hold files that were never saved.
  createNamespace: true
  # The Pod Security level of a namespace that the chart creates.
  podSecurity: baseline
  # With TLS, pods verify Belay by ca.crt in this ConfigMap of that namespace. By default, NAME-ca.
  caConfigMap: ""
  # The authority's certificate in PEM, from which the chart makes that ConfigMap. Without it, name one that exists.
  ca: ""
  # Lets only the workspace service remove Belay's finalizers, or delete a claim whose files are not saved yet.
  admissionPolicy: true
  # A saver must be able to run on any node where a sandbox's volume can be.
  saver:
    resources:
      requests: { cpu: 250m, memory: 64Mi }
      limits: { memory: 512Mi }
    nodeSelector: {}
    tolerations: []
    priorityClassName: ""
    podAnnotations: {}

# For the three services and the console. Each has the same keys, whose values are merged over these.
services:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 512Mi }
  # How many replicas a drain may take at once.
  maxUnavailable: 1
  # How long a replica goes on serving after SIGTERM, while Services and load balancers forget it.
  drainSeconds: 5
  # How long it then gets to finish. Keep it above recovery.shutdown_limit.
  shutdownSeconds: 30
  # Any setting of doc/settings.md, such as `telemetry: { otlp_endpoint: ... }`. These win over the chart's own.
  settings: {}
  serviceType: ClusterIP
  serviceAnnotations: {}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # For a policy file, IMAP passwords or a provider's token.
  env: []
  volumes: []
  volumeMounts: []

authority:
  port: 7401
  telemetryPort: 9464

recovery:
  port: 7402
  telemetryPort: 9464

workspace:
  # Without it, recovery serves only tasks that have no workspace.
  enabled: true
  port: 7403
  telemetryPort: 9464
  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 2Gi }
  # The volume for files on their way to or from the store. Nothing in it must outlast the pod.
  scratch:
    emptyDir: {}

# The operator's web page. It has no rights of its own, and no database.
console:
  enabled: true
  port: 7405
  telemetryPort: 9464
  # Where browsers find it, such as https://belay.example.com. Without it, only `kubectl port-forward` works.
  publicUrl: ""
  # Serves plain HTTP, for an ingress that ends TLS. Its own calls still use TLS.
  cleartext: false
  # A Secret whose `secret`, of 32 bytes or more, seals the sessions. Without it the chart makes one, and
  # `helm template` makes another each time.
  existingSecret: ""
  # Authority is set to trust this issuer too. Register PUBLIC_URL/sign-in/callback there. Without one, people sign in
  # with a token.
  oidc:
    issuer: ""
    clientId: ""
    # A Secret with the key client-secret, unless the client is a public one.
    existingSecret: ""
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # A Secret with the certificate for publicUrl.
    tlsSecret: ""

# "::" in a cluster whose pods have IPv6 addresses first.
listenAddress: 0.0.0.0

# The user and group of every container. Set it to null where the cluster assigns them, as OpenShift does.
user: 65532

jobs:
  # When to repeat bootstrap, which replaces a token that is past half of its 400 days.
  renewalSchedule: "17 3 * * 1"
  resources:
    requests: { cpu: 50m, memory: 32Mi }
    limits: { memory: 256Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: true
  # Who may call the three services, beside each other, sandboxes and savers: by default, pods of this namespace.
  clients:
    - podSelector: {}
  # Who may reach the console, such as an ingress controller. `kubectl port-forward` needs no entry.
  browsers: []
  # Who may scrape them.
  scrapers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }
  dns:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: kube-system }
  # Rules for where the services and jobs may connect: PostgreSQL, the bucket, the API server, a collector. With none,
  # anywhere.
  egress: []
  # The same for sandboxes, beside DNS, recovery and workspace: by default, HTTPS to public IPv4 addresses.
  sandboxEgress:
    - ports:
        - port: 443
      to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]

# Both need the Prometheus Operator.
monitoring:
  podMonitor: false
  prometheusRule: false
  # Where your people read the runbook. Each alert links to a heading of it.
  runbookUrl: doc/runbook.md
  # What your Prometheus selects them by.
  labels: {}
