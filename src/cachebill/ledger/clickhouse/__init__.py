"""The ledger on ClickHouse, shared by many hosts."""
