"""Every option, declared once. Flags, config keys, Python arguments and HTTP fields follow from these models."""
