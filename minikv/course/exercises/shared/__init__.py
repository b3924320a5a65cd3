"""Cases, oracles and solutions that belong to no one lesson."""
