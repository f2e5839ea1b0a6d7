"""Baseband and a hypothesis to symbols, with the evidence that they are still the sent ones."""
