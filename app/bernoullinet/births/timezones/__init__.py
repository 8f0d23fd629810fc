"""Conversion of local times to Universal Time."""
