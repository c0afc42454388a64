"""Select the events that may become features, and pair orders with visits."""
