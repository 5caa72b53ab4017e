// Fits y = slope * x + offset to this device's points. The model is one F32[2] tensor, "line".

import fedpress.Client
import fedpress.ClientOptions
import fedpress.Report
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder

fun main(arguments: Array<String>) {
    val line = ByteBuffer.allocateDirect(8).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer()
    val weights = mapOf("line" to line)
    val options = ClientOptions.fromFile(File(arguments[0])).onLog { _, text -> println(text) }
    Client(options).use { client ->
        for (task in client) {
            val rate = task.config.getDouble("learning_rate").toFloat()
            task.fetchInto(weights)
            for (x in -1..1) {
                val error = line[0] * x + line[1] - (2 * x + 1)
                line.put(0, line[0] - rate * error * x).put(1, line[1] - rate * error)
            }
            val receipt = task.submit(weights, Report(3))
            if (!receipt.isAccepted) println(receipt.reason)
        }
    }
}
