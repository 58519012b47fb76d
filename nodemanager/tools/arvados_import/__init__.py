"""Converts the INI file of Arvados Node Manager, for `import-config`."""
