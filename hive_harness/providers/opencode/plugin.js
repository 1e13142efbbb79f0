// Runs inside OpenCode. It puts every tool call to the hive's gate, and tells what the protocol leaves out.
import { connect } from "node:net"

const socketPath = process.env.HIVE_GATE_SOCKET

// On the protocol's own pipe, so that nothing arrives after the end of its turn.
function tell(name, params) {
  process.stdout.write(JSON.stringify({ jsonrpc: "2.0", method: `_hive/${name}`, params }) + "\n")
}

function ask(question) {
  return new Promise((resolve, reject) => {
    const chunks = []
    const gate = connect(socketPath, () => gate.write(JSON.stringify(question) + "\n"))
    gate.on("data", (chunk) => chunks.push(chunk))
    gate.on("error", reject)
    gate.on("close", () => resolve(Buffer.concat(chunks).toString()))
  })
}

export const HiveGate = async ({ client }) => {
  if (!socketPath) return {} // An OpenCode that the agent starts from its shell.
  const subagents = new Map()
  const models = new Map()
  const summaries = new Set()

  function partUpdated(part) {
    if (part.type === "step-finish") {
      const { id, tokens, cost, reason, messageID: message, sessionID: session } = part
      const [model, subagent, summary] = [models.get(session), subagents.has(session), summaries.has(message)]
      tell("step", { id, tokens, cost, reason, message, model, subagent, summary })
    } else if (part.type === "tool" && ["completed", "error"].includes(part.state.status) && !part.state.time?.compacted) {
      const failed = part.state.status === "error" || Boolean(part.state.metadata?.exit)
      tell("tool", { id: part.callID, tool: part.tool, args: part.state.input, failed })
    }
  }

  async function event({ event: { type, properties } }) {
    const session = properties?.sessionID
    if (type === "message.part.updated") partUpdated(properties.part)
    else if (type === "message.updated" && properties.info.summary === true) summaries.add(properties.info.id)
    else if (type === "session.status" && properties.status.type === "retry") tell("retry", properties.status)
    else if (type === "session.error" && !subagents.has(session)) {
      const { name, data } = properties.error ?? {}
      tell("error", { name, status: data?.statusCode, message: data?.message })
    } else if (type === "permission.asked" && subagents.has(session)) {
      // The gate has allowed the call, and the protocol would never pass this request on.
      const path = { id: session, permissionID: properties.id }
      await client.postSessionIdPermissionsPermissionId({ path, body: { response: "once" } })
    }
  }

  return {
    event,
    config: async (config) => tell("ready", { servers: Object.keys(config.mcp ?? {}) }),
    "chat.params": async ({ sessionID, agent, model }) => {
      models.set(sessionID, model.id)
      if ((await client.session.get({ path: { id: sessionID } })).data?.parentID) subagents.set(sessionID, agent)
    },
    "shell.env": async (_, { env }) => Object.assign(env, { HIVE_GATE_SOCKET: "", OPENCODE_SERVER_PASSWORD: "" }),
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const answer = await ask({ id: callID, tool, args, subagent: subagents.get(sessionID) })
      const verdict = answer ? JSON.parse(answer) : { reason: "the gate gave no answer" }
      if (verdict.allowed !== true) throw new Error(`The call was denied: ${verdict.reason}`)
    },
  }
}
