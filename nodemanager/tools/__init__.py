"""The work behind one-off commands: `doctor --boot`, `plan` and `import-config`."""
