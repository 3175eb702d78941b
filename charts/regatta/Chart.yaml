apiVersion: v2
name: regatta
description: A game-server orchestrator that speaks Agones' API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
