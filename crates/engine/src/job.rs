//! A queued command, with its type erased so that one batch can hold any mix.

use std::panic::{AssertUnwindSafe, catch_unwind};

use atmost_core::{Command, Stop, Txn, row::Name};
use tokio::sync::oneshot;

use crate::Error;

pub(crate) trait Job: Send {
    fn names(&self, names: &mut Vec<Name>);

    fn decide(&mut self, tx: &mut Txn);

    /// Comes after every job of the batch has been decided.
    fn revise(&mut self, tx: &mut Txn);

    /// `false` if the command needs more rows, which `names` will now include.
    fn is_decided(&self) -> bool;

    /// Even a refusal waits for the commit, since it may rest on a neighbour's write.
    fn reply(self: Box<Self>, committed: Result<(), Error>);
}

type Reply<C> = Result<<C as Command>::Output, Error>;

struct Queued<C: Command> {
    command: C,
    discovered: Vec<Name>,
    decided: Option<Reply<C>>,
    reply: oneshot::Sender<Reply<C>>,
}

pub(crate) fn new<C: Command>(command: C) -> (Box<dyn Job>, oneshot::Receiver<Reply<C>>) {
    let (reply, replied) = oneshot::channel();
    (Box::new(Queued { command, discovered: Vec::new(), decided: None, reply }), replied)
}

impl<C: Command> Job for Queued<C> {
    fn names(&self, names: &mut Vec<Name>) {
        self.command.names(names);
        names.extend_from_slice(&self.discovered);
    }

    fn decide(&mut self, tx: &mut Txn) {
        // A panic is a broken invariant in one command. Its writes are undone, and its neighbours carry on.
        let decision = tx.all_or_nothing(|tx| match catch_unwind(AssertUnwindSafe(|| self.command.decide(tx))) {
            Ok(decision) => decision.map_err(Some),
            Err(_) => Err(None),
        });
        self.decided = match decision {
            Ok(output) => Some(Ok(output)),
            Err(Some(Stop::Refused(refusal))) => Some(Err(refusal.into())),
            Err(Some(Stop::Unloaded(names))) => {
                self.discovered.extend(names);
                None
            }
            Err(None) => Some(Err(Error::Unavailable("a bug in atmost stopped this command; see its log".into()))),
        };
    }

    fn revise(&mut self, tx: &mut Txn) {
        self.decided = self.decided.take().map(|decided| decided.map(|output| self.command.revise(output, tx)));
    }

    fn is_decided(&self) -> bool {
        self.decided.is_some()
    }

    fn reply(self: Box<Self>, committed: Result<(), Error>) {
        let Self { decided, reply, .. } = *self;
        // The asker may have gone. What was committed stands.
        let _ = reply.send(committed.and_then(|()| decided.expect("only decided jobs are committed")));
    }
}
