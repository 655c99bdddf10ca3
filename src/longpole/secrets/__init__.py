"""Which values are secret, and how they are kept out of all that Longpole prints and stores."""
