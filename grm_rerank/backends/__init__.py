"""Tokens and spans -> states."""
