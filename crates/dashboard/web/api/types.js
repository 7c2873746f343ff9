// What the HTTP API answers, as far as the dashboard uses it.

/**
 * @typedef {object} Reading
 * @property {string} device
 * @property {string} metric
 * @property {number} time Unix milliseconds, with a fraction.
 * @property {number | boolean | string} value
 * @property {string} [digits] An integer in full, where `value` may have rounded it.
 */

/** @typedef {{ readings: Reading[], next: string | null }} Readings */
/** @typedef {{ device: string, last_heard: string, metrics: number }} Device */
/**
 * @typedef {{ name: string, replicas: Record<string, number>, ttl: string, consistency: string }} Keyspace
 */

/**
 * On Cassandra, a node has none of the optional fields.
 * @typedef {object} NodeStatus
 * @property {string} name
 * @property {string} dc
 * @property {boolean} up
 * @property {Record<string, number | undefined>} storage
 * @property {string[]} problems
 * @property {string} [rack]
 * @property {string} [state]
 * @property {number} [ownership]
 * @property {number | null} [hints]
 * @property {number} [hints_owed]
 * @property {number | null} [repair_lag_seconds]
 * @property {{ steps_done: number, steps: number } | null} [streaming]
 */

/**
 * A gateway whose report no node holds has none of the optional fields.
 * @typedef {object} Gateway
 * @property {string} name
 * @property {string} keyspace
 * @property {"connected" | "silent" | "invited" | "revoked"} state
 * @property {string} [node]
 * @property {string} [heard]
 * @property {Record<"forwarded" | "pending" | "evicted" | "rejected" | "damaged", number>} [readings]
 * @property {Spool} [spool]
 * @property {string[]} [problems]
 */

/**
 * @typedef {object} Spool
 * @property {number} bytes
 * @property {number} max_bytes
 * @property {number | null} oldest_seconds
 * @property {number | null} hours_left
 * @property {boolean} full
 */

/**
 * @typedef {object} Answers
 * @property {{ devices: Device[], next: string | null }} devices
 * @property {{ gateways: Gateway[] }} gateways
 * @property {{ keyspaces: Keyspace[] }} keyspaces
 * @property {Readings} latest
 * @property {Readings} readings
 * @property {{ version: string, nodes: NodeStatus[] }} status
 */

export {};
