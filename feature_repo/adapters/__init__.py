"""Our stores behind Feast's three extension points. `feature_store.yaml` names them."""
