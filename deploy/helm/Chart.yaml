apiVersion: v2
name: shieldwall
description: The Shieldwall coordinator
version: 0.2.0
appVersion: 0.2.0
