"""Real clients through the proxy. Run them with scripts/clients."""
