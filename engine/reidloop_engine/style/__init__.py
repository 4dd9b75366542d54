"""The style model, which gives any image one site's look (Pr2R, section IV-B)."""
