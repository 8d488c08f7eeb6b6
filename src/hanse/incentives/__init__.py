"""Works out what members are paid: by contract for their privacy, or for what they contribute."""
