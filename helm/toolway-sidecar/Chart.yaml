apiVersion: v2
name: toolway-sidecar
description: Adds Toolway's verifying proxy, or the gateway itself, to the Pods of your own chart
type: library
version: 0.2.0
appVersion: 0.2.0
