//! Chooses nodes and cards for a request.
