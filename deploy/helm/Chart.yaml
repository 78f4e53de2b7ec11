apiVersion: v2
name: shieldwall
description: The Shieldwall coordinator
version: 0.1.0
appVersion: 0.1.0
