"""Deciding properties and minimising attacks."""
