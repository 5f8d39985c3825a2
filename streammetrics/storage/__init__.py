"""Bytes on disk and in object storage."""
