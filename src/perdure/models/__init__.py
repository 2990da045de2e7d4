"""Networks, their losses and their inputs. Nothing here needs a workspace."""
