apiVersion: v2
name: reidloop
description: Lifelong person re-identification as a service, on your PostgreSQL, Redis and S3.
type: application
version: 0.5.0
appVersion: 0.5.0
kubeVersion: ">=1.30.0-0"
