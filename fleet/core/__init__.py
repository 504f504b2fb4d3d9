"""Clocks, errors, identity and text formatting, which every layer of Fleet shares."""
