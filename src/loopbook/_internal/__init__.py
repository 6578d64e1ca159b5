"""Utilities that know nothing about agents or runs."""
