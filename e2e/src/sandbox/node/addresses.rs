//! The names and addresses of nodes.
//!
//! The control plane and the nodes share the network `10.244.0.0/24`. Each node's pods have a further `/24`.

/// A node's number, from which its name and addresses follow. They stay the same when it is powered on again.
#[derive(Clone, Copy)]
pub struct Addresses(pub u8);

impl Addresses {
    pub fn name(self) -> String {
        format!("node-{}", self.0)
    }

    pub fn ip(self) -> String {
        format!("10.244.0.{}", 10 + self.0)
    }

    /// Were this to change with each boot, the node's neighbours would go on sending to the old one for a while.
    pub fn mac(self) -> String {
        format!("02:00:00:00:01:{:02x}", self.0)
    }

    pub fn pod_range(self) -> String {
        format!("10.244.{}.0/24", 1 + self.0)
    }

    /// The node's own address among its pods.
    pub fn pod_gateway(self) -> String {
        format!("10.244.{}.1", 1 + self.0)
    }
}
