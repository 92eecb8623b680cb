apiVersion: v2
name: toolway
description: A gateway that lets a language model use the HTTP services you already run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
