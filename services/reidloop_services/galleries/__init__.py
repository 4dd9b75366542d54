"""Galleries: enrolment, search and re-embedding."""
