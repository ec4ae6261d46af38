apiVersion: v2
name: bellows
description: Virtual machines that grow, shrink and move between nodes while their connections stay open
type: application
version: 0.1.0
