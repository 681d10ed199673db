"""Co-visitation: item-item tables from patterns of nearby events."""
