# Boxes have a namespace of their own, so the gateway's role reaches none of its own state or secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: devgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: devgate-boxes
  labels:
    # Without this, the right to make pods would be a way to the nodes.
    pod-security.kubernetes.io/enforce: baseline
