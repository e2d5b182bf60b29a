//! The node agent: device plugin and card inventory.
