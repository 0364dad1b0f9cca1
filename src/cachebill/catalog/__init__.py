"""Dated, sourced data: hosts, prices, cache rules, effort levels and exchange rates."""
