// What the management API answers with. Only the type checker reads this file.

/** @typedef {Record<string, unknown>} Table */
/** @typedef {{rate: number, samples?: {sample: number, timestamp: number}[]}} Details The samples are newest first. */
/** @typedef {"publish" | "deliver_get" | "ack" | "redeliver" | "publish_in" | "publish_out" | `${"" | "return_" | "drop_"}unroutable`} Flow */
/** @typedef {Partial<Record<Flow, number> & Record<`${Flow}_details`, Details>>} Stats */
/** @typedef {{vhost: string, name: string}} QueueName */
/** @typedef {{messages_ready?: number, messages_unacknowledged?: number, messages_delayed?: number}} Depth */

/**
 * @template T
 * @typedef {{items: T[], page: number, page_count: number, filtered_count: number, total_count: number}} Paged
 */

/**
 * @typedef {object} Overview
 * @property {string} cluster_name
 * @property {string} node
 * @property {string} warren_version
 * @property {Depth} queue_totals
 * @property {Stats} [message_stats]
 * @property {Record<string, number>} object_totals
 */

/**
 * A node that is not running has no figures of its process. Its build is the last that it was seen with, if any.
 * @typedef {object} ClusterNode
 * @property {string} name
 * @property {boolean} running
 * @property {string} role
 * @property {number | null} lag
 * @property {string} address
 * @property {string | null} [zone]
 * @property {boolean} [leaving] Whether it is giving up its replicas, to be removed.
 * @property {string | null} [warren_version]
 * @property {number | null} [newest_version]
 * @property {number} [cluster_version] Like the next, the same for every node. A node of release 0.1 sends neither.
 * @property {boolean} [rollback_possible]
 * @property {number} [uptime]
 * @property {number} [mem_used]
 * @property {number} [mem_limit]
 * @property {boolean} [mem_alarm]
 * @property {number} [disk_free]
 * @property {boolean} [disk_free_alarm]
 */

/**
 * @typedef {object} Group
 * @property {number} id
 * @property {number} replicas How many it is to have.
 * @property {number} vhosts
 * @property {string | null} leader
 * @property {"ok" | "moving" | "degraded" | "unavailable"} state
 * @property {Replica[]} members
 */

/** @typedef {{node: string, role: string, running: boolean, lag: number | null}} Replica */

/**
 * Where a virtual host is kept. A node of release 0.1 sends none of it.
 * @typedef {object} Placement
 * @property {number | null} [replicas] Null means one on every node.
 * @property {number} [group]
 * @property {Record<string, "running" | "stopped" | "nodedown">} [cluster_state] By node. Without a majority, none runs.
 */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {string} vhost
 * @property {string} type
 * @property {boolean} durable
 * @property {boolean} auto_delete
 * @property {boolean} exclusive
 * @property {boolean} [paused]
 * @property {Table} arguments
 * @property {string | null} policy
 * @property {string | null} operator_policy
 * @property {Table} [effective_policy_definition] What the two come to.
 * @property {number} consumers
 * @property {number} messages
 * @property {number} messages_ready
 * @property {number} messages_unacknowledged
 * @property {number} messages_persistent
 * @property {number} messages_delayed
 * @property {number} message_bytes
 * @property {number} [messages_dlx] Held dead letters. A node of 0.1.0 does not tell them.
 * @property {number} [message_bytes_dlx]
 * @property {number | null} oldest_message_age_ms
 * @property {Stats} [message_stats]
 * @property {Consumer[]} [consumer_details]
 * @property {{header: string, waiting: number, blocked: number, indexing: boolean}} [keys] Only if it is keyed.
 * @property {StreamRange} [stream] Only if it is a stream. Its `messages` are then those that it retains.
 */

/**
 * @typedef {object} StreamRange
 * @property {number} first_offset
 * @property {number} next_offset
 * @property {number | null} oldest_at
 * @property {number | null} newest_at
 * @property {number} positions
 */

/** @typedef {{consumer_tag: string, user: string, node: string, position: string | null, offset: number, lag: number}} Reader */
/** @typedef {{name: string, offset: number, stored_at: number, lag: number}} Position */

/**
 * @typedef {object} QueueKey
 * @property {string | null} key Null stands for the messages without one.
 * @property {number} messages_ready
 * @property {number} messages_unsettled
 * @property {"free" | "blocked" | "limited"} state
 * @property {number | null} limited_until
 * @property {number | null} oldest_message_age_ms
 * @property {Holder[]} holders
 */

/**
 * Who has an unsettled message.
 * @typedef {object} Holder
 * @property {number | null} [age_ms]
 * @property {string | null} [client_name]
 * @property {number} delivered_at
 * @property {number | null} retry_at
 * @property {boolean} leased
 * @property {string | null} consumer_tag
 * @property {{connection_name: string, user: string} | null} channel_details
 */

/**
 * @typedef {object} Consumer
 * @property {QueueName} queue
 * @property {string | null} [client_name]
 * @property {number} [messages_unacknowledged]
 * @property {number | null} [oldest_unacked_age_ms]
 * @property {Stats} [message_stats]
 * @property {string} consumer_tag
 * @property {boolean} ack_required
 * @property {boolean} exclusive
 * @property {boolean} active
 * @property {number} prefetch_count
 * @property {number | null} [credit] Only a link of AMQP 1.0 has it.
 * @property {{name?: string, connection_name?: string, user?: string}} [channel_details]
 */

/**
 * @typedef {object} Publisher
 * @property {string} user
 * @property {string | null} client_name
 * @property {string | null} peer_host
 * @property {string | null} connection_name Null for closed connections, single calls, and what the user may not see.
 * @property {number} last_published_at
 * @property {Stats} message_stats
 */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {"notice" | "warning" | "critical"} severity
 * @property {string} summary
 * @property {string} advice
 * @property {Record<SubjectPart, string | null> & {group: number | null}} subject
 */

/** @typedef {"vhost" | "queue" | "exchange" | "connection" | "client_name" | "user" | "consumer_tag" | "message_id" | "node"} SubjectPart */
/** @typedef {{findings: Finding[], left_out: Record<string, number>, unexamined_groups: number[]}} Diagnosis */
/** @typedef {{reason: string, origin: string, messages: number, oldest_at: number, newest_at: number}} DeadLetterGroup */
/** @typedef {{done: string[], missing: string[], left: string[], reason: string | null}} ChosenReport */
/** @typedef {QueueName & {exclusive: boolean, messages_unacknowledged: number, message_stats?: Stats}} UsedQueue By a connection. */
/** @typedef {"ready" | "unacked" | "delayed"} MessageState */

/**
 * @typedef {object} Message
 * @property {string} [id] Only when browsed, as are its state, deliveries and times.
 * @property {MessageState} [state] Left out in a list of ready messages.
 * @property {number} [delivery_count]
 * @property {Holder} [holder]
 * @property {number} [offset] Only in a stream.
 * @property {number} [enqueued_at]
 * @property {number | null} [due_at]
 * @property {string} payload
 * @property {"string" | "base64"} payload_encoding
 * @property {number} payload_bytes
 * @property {string} exchange
 * @property {string} routing_key
 * @property {boolean} redelivered
 * @property {Table & {headers?: Table}} properties
 * @property {{properties?: Table, value?: unknown, sequence?: unknown[]}} [amqp10] What only AMQP 1.0 has.
 */

/**
 * @typedef {object} Exchange
 * @property {string} name
 * @property {string} vhost
 * @property {string} type
 * @property {boolean} durable
 * @property {boolean} auto_delete
 * @property {boolean} internal
 * @property {Table} arguments
 * @property {string | null} [policy]
 * @property {Stats} [message_stats]
 * @property {{routing_key: string, at: number} | null} [last_unroutable]
 */

/**
 * @typedef {object} Binding
 * @property {string} vhost
 * @property {string} source
 * @property {string} destination
 * @property {"queue" | "exchange"} destination_type
 * @property {string} routing_key
 * @property {string} properties_key
 * @property {Table} arguments
 */

/**
 * @typedef {object} Connection
 * @property {string} name
 * @property {string | null} [client_name]
 * @property {Stats} [message_stats]
 * @property {number} [recv_oct] Like the next three, missing for gRPC.
 * @property {Details} [recv_oct_details]
 * @property {number} [send_oct]
 * @property {Details} [send_oct_details]
 * @property {string} vhost
 * @property {string} user
 * @property {string} node
 * @property {string} state
 * @property {string} protocol
 * @property {string} [container_id]
 * @property {boolean} ssl
 * @property {number} channels
 * @property {number} [timeout]
 * @property {number} [connected_at]
 * @property {Table} [client_properties]
 */

/**
 * @typedef {object} Channel
 * @property {Stats} [message_stats]
 * @property {string} name
 * @property {number} number
 * @property {boolean} confirm
 * @property {boolean} [transactional]
 * @property {number} consumer_count
 * @property {number} prefetch_count
 * @property {number} messages_unacknowledged
 */

/**
 * @typedef {object} Session Of AMQP 1.0.
 * @property {number} channel_number
 * @property {{handle: number, link_name: string, target_address: string | null, snd_settle_mode: string}[]} incoming_links
 * @property {OutgoingLink[]} outgoing_links
 */

/**
 * @typedef {object} OutgoingLink
 * @property {number} handle
 * @property {string} link_name
 * @property {string} source_address
 * @property {string} queue_name
 * @property {boolean} send_settled
 * @property {number | null} credit Null unless it takes from a queue.
 * @property {number} unsettled_deliveries
 */

/**
 * @typedef {object} AuditRecord
 * @property {number} timestamp
 * @property {string} node
 * @property {string} action
 * @property {string} user Empty if the broker itself has acted, or if a failed login names no user.
 * @property {string | null} from
 * @property {string} front
 * @property {string} vhost
 * @property {string} name
 * @property {string} details
 */

/**
 * @typedef {object} ShovelStatus
 * @property {string} name
 * @property {string} vhost
 * @property {string} node
 * @property {"starting" | "running" | "terminated"} state
 * @property {string} [reason]
 * @property {string} [src_uri]
 * @property {string} [src_queue]
 * @property {string} [src_exchange]
 * @property {string} [src_exchange_key]
 * @property {string} [dest_uri]
 * @property {string} [dest_queue]
 * @property {string} [dest_exchange]
 * @property {string} [dest_exchange_key]
 * @property {number} [forwarded]
 * @property {number} [pending]
 */

/**
 * @typedef {object} FederationStatus
 * @property {string} id
 * @property {"exchange" | "queue"} type
 * @property {string} vhost
 * @property {string} node
 * @property {string} upstream
 * @property {string} uri
 * @property {"starting" | "running" | "error"} status
 * @property {string} [error]
 * @property {string} [exchange]
 * @property {string} [queue]
 * @property {string} [upstream_exchange]
 * @property {string} [upstream_queue]
 * @property {number} [forwarded]
 * @property {number} [pending]
 */

/**
 * @typedef {object} Link A shovel or a federation link.
 * @property {"shovel" | "exchange" | "queue"} kind
 * @property {string} vhost
 * @property {string} name Of the shovel, or of the federated exchange or queue.
 * @property {string} [upstream]
 * @property {string} node
 * @property {"starting" | "running" | "stuck"} state
 * @property {string} [reason] Why it is stuck.
 * @property {LinkEnd} source
 * @property {LinkEnd} [destination] A shovel's.
 * @property {number} [forwarded]
 * @property {number} [pending]
 * @property {string[]} restartPath In the API.
 */

/** @typedef {{uri?: string, queue?: string, exchange?: string, key?: string}} LinkEnd */
/** @typedef {{name: string, vhost: string, value: any}} LinkParameter Its URIs have their passwords. */
/** @typedef {Record<string, unknown>} Limits Only those that are set. */
/** @typedef {{name: string, tags: string[], password_hash?: string, hashing_algorithm?: string, limits?: Limits}} User */
/** @typedef {{stored_bytes?: number, protected_from_deletion?: boolean}} Fences */
/** @typedef {{name: string, description?: string, tags?: string[], default_queue_type?: string} & Depth & Placement & Fences} Vhost */
/** @typedef {{user: string, vhost: string, configure: string, write: string, read: string}} Permission */
/** @typedef {{user: string, vhost: string, exchange: string, write: string, read: string}} TopicPermission */
/** @typedef {{name: string, vhost: string, pattern: string, "apply-to": string, priority: number, definition: Table}} Policy */

export {};
