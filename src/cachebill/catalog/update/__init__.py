"""Read published price lists and exchange rates, and merge them into the fetched catalog."""
