"""The field's results for people and programs: tables, JSON, exports and reports."""
