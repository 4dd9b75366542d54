"""Who may call the API, what each may do, and the record of what they did."""
