apiVersion: v2
name: belay
description: Proves that an agent's run stopped, saves its files, and continues its task once
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from here on.
kubeVersion: ">=1.30.0-0"
