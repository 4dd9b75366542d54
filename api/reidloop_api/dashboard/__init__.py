"""The dashboard: pages that call the same services as the API, behind the same guard."""
