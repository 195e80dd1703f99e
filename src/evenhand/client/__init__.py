"""How Evenhand's own agents, judges and simulated users call a model through the relay."""
