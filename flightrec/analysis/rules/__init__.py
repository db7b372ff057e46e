"""The rules. Each looks at a scene and gives a finding, or passes."""
