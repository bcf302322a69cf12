# The least there is: decisions for tasks that have no workspace, inside a mesh that encrypts the traffic.
image:
  repository: registry.example.com/belay
company: acme
database:
  address: postgres.databases.svc:5432
  sslMode: disable
  passwordsSecret: belay-database
tls:
  cleartext: true
workspace:
  enabled: false
console:
  enabled: false
services:
  replicas: 1
