"""Uploaded videos, from their arrival until their crops have joined the upload's archive."""
