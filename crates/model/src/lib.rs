//! Requests, grants and card inventories.
