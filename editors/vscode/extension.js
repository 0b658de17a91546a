const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const [command, ...args] = workspace.getConfiguration("daphpy").get("command");
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "daphne" }));
  client = new LanguageClient("daphpy", "daphpy", { command, args }, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
