"""Views, then hidden states, then ranks or top-k lists."""
