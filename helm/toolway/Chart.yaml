apiVersion: v2
name: toolway
description: A gateway that lets a language model use the HTTP services you already run
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
